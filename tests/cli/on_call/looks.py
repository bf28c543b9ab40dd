"""Ways to look at what a command did."""


def refusal(result):
    """The one line of a command that did nothing."""
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


def stored(stepper):
    tables = (
        stepper.settings.inbox_table,
        stepper.settings.control_table,
        stepper.settings.keys_table,
    )
    return [sorted(stepper.scan(table), key=lambda item: item["id"]) for table in tables]


def message_ids(stepper):
    return [row_id for row_id in stepper.rows() if row_id.startswith("msg_")]
