"""Makes our tables with the SQL that `stripe-inbox schema` prints, and declares their model."""

from typing import Any

from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from stripe_inbox._keys.postgres.schema import SCHEMA


class RunOnPostgres(migrations.RunSQL):
    """A project's other databases get no tables. The store refuses them."""

    def database_forwards(
        self, app_label: str, schema_editor: BaseDatabaseSchemaEditor, *states: Any, **named: Any
    ) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, *states, **named)


class Migration(migrations.Migration):
    initial = True

    operations = (
        # It adds only what is missing. Going back drops nothing: a lost key is a second grant.
        RunOnPostgres(SCHEMA, reverse_sql=migrations.RunSQL.noop),
        migrations.CreateModel(
            name="Subscription",
            fields=[
                ("pk", models.CompositePrimaryKey("customer", "product")),
                ("customer", models.TextField()),
                ("product", models.TextField()),
                ("subscription", models.TextField()),
                ("status", models.TextField()),
                ("price", models.TextField(null=True)),
                ("quantity", models.BigIntegerField(null=True)),
                ("current_period_end", models.BigIntegerField(null=True)),
                ("owner", models.TextField(null=True)),
                ("account", models.TextField(null=True)),
                ("cancel_at", models.BigIntegerField(null=True)),
                ("trial_end", models.BigIntegerField(null=True)),
                ("pause_collection", models.TextField(null=True)),
                ("guessed", models.BooleanField()),
                ("last_event_id", models.TextField()),
                ("version", models.BigIntegerField()),
            ],
            options={
                "db_table": "stripe_inbox_subscriptions",
                "managed": False,
                "default_permissions": (),
            },
        ),
    )
