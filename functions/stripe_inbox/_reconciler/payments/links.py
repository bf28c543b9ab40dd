"""Which objects are one payment, for as long as a listing lasts."""

import sqlite3


class ListingLinks:
    """A map from a relation and an id to another id, in a temporary file: there may be millions."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE links (relation, id, other, PRIMARY KEY (relation, id)) WITHOUT ROWID"
        )

    def add(self, relation: str, id: str, other: str) -> None:
        self._database.execute("REPLACE INTO links VALUES (?, ?, ?)", (relation, id, other))

    def has(self, relation: str, id: str) -> bool:
        where = "FROM links WHERE relation = ? AND id = ?"
        return bool(self._database.execute(f"SELECT 1 {where}", (relation, id)).fetchone())

    def take(self, relation: str, id: str) -> str | None:
        where = "FROM links WHERE relation = ? AND id = ?"
        if found := self._database.execute(f"SELECT other {where}", (relation, id)).fetchone():
            self._database.execute(f"DELETE {where}", (relation, id))
        return found[0] if found else None

    def left(self, relation: str) -> list[str]:
        found = self._database.execute("SELECT other FROM links WHERE relation = ?", (relation,))
        return [other for (other,) in found]

    def close(self) -> None:
        self._database.close()
