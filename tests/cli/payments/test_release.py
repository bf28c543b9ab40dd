"""`stripe-inbox release`, and what `status` says of a hold that only the consumer can see."""

from stripe_inbox import billing
from tests.support.credits import operation, plain_app

RELEASE = ("release", "--operation", "grant")


def granting(**options):
    return operation(plain_app(), "grant", billing.checkout_paid(), **options)


def test_it_ends_the_hold_that_status_names_and_runs_what_waited(seller):
    shop = seller(granting())
    shop.hear_of(shop.pay.checkout())
    assert "Nothing to do" in shop.cli(*RELEASE, "--yes").stdout

    shop.deploy(granting(key=lambda event: ("pack", event.object_id)))
    shop.hear_of(shop.pay.checkout())
    status = shop.cli("status")
    assert status.exit_code == 1
    assert "stripe-inbox release --operation grant" in " ".join(status.stdout.split())

    assert (shop.cli(*RELEASE).exit_code, shop.json(*RELEASE, "--dry-run")["waiting"]) == (1, 1)
    assert sum(shop.balances().values()) == 500
    assert shop.json(*RELEASE, "--yes")["queued"] == 1
    shop.stepper.wait(minutes=2)  # its clock is behind the command's
    assert sum(shop.balances().values()) == 1000
    assert "is held" not in shop.cli("status").stdout


def test_an_unknown_operation_is_refused_with_the_names_that_exist(shop):
    result = shop.cli("release", "--operation", "credit", "--yes")
    assert (result.exit_code, "It has: credits" in result.stderr) == (1, True)


def test_an_import_says_that_it_would_end_a_hold(seller, tmp_path):
    shop, file = seller(granting()), tmp_path / "keys.csv"
    file.write_text("cs_test_a1\n")
    command = ("keys", "import", str(file), "--operation", "grant", "--no-header", "--dry-run")
    shop.hear_of(shop.pay.checkout())
    assert "is held" not in shop.cli(*command).stderr

    shop.deploy(granting(key=lambda event: f"pack-{event.object_id}"))
    shop.hear_of(shop.pay.checkout())
    assert "grant is held, and this import ends the hold" in shop.cli(*command).stderr
