"""A payment's statement, as `explain` prints it and as JSON."""

from datetime import datetime

from stripe_inbox._core.clock import timestamp
from stripe_inbox._inbox.views import Json
from stripe_inbox._oncall.accounts import Account
from stripe_inbox._oncall.statements import PaymentStatement
from stripe_inbox.cli._output import paragraph

_DATE_COLUMN = " " * 14


def print_statement(statement: PaymentStatement, now: datetime) -> None:
    paragraph(f"Statement of payment {statement.payment}", style="bold")
    for warning in statement.warnings:
        paragraph(warning, "  ", "yellow")
    for account in statement.accounts:
        for entry in account.entries:
            what = ", ".join(filter(None, (entry.what, entry.money_text)))
            lead = f"  {entry.at:%Y-%m-%d}  " if entry.at else _DATE_COLUMN
            paragraph(f"{what}; {account.grants}: {entry.credits_text}", lead)
            other_id = [entry.id] if entry.id and entry.id != statement.payment else []
            for detail in (*entry.details, *other_id):
                paragraph(detail, _DATE_COLUMN + "  ", "dim")
        paragraph(f"Held now, {account.grants}: {account.held_text}", "  ", "bold")
        for lot in account.lots:
            paragraph(f"{lot.text(now)}: {lot.credits:,}", "    ")
        for note in account.notes:
            paragraph(note, "  ")


def statement_view(statement: PaymentStatement) -> Json:
    return {
        "payment": statement.payment,
        "customer": statement.customer,
        "warnings": statement.warnings,
        "accounts": [_account_view(each) for each in statement.accounts],
    }


def _account_view(account: Account) -> Json:
    return {
        "grants": account.grants,
        "entries": [vars(each) | {"at": timestamp(each.at)} for each in account.entries],
        "held": account.held,
        "lots": [
            {
                "credits": each.credits,
                "starts_at": timestamp(each.starts_at),
                "expires_at": timestamp(each.expires_at),
            }
            for each in account.lots
        ],
        "notes": account.notes,
    }
