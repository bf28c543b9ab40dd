"""botocore's data, cut down to the services that our own Lambdas call.

To make its first client, botocore lists every service's folder and parses every service's
endpoints, and each client parses its service's manual. The consumer keeps it all, for the
handlers' own clients.
"""

import gzip
import json
import shutil
from pathlib import Path
from typing import Any

# Each is also its own prefix in endpoints.json.
SERVICES = ("dynamodb", "secretsmanager", "sqs", "ssm")


def copy_for_our_clients(packages: Path, bundle: Path) -> None:
    data = Path("botocore", "data")

    def other_services(folder: str, names: list[str]) -> list[str]:
        if Path(folder) != packages / data:
            return []
        return [name for name in names if name not in SERVICES and Path(folder, name).is_dir()]

    shutil.copytree(packages, bundle, ignore=other_services, dirs_exist_ok=True)
    for model in (bundle / data).glob("*/*/service-2.json.gz"):
        bare = json.loads(gzip.decompress(model.read_bytes()), object_hook=_without_prose)
        model.write_bytes(gzip.compress(json.dumps(bare).encode(), mtime=0))
    if (file := bundle / data / "endpoints.json").exists():
        endpoints = json.loads(file.read_bytes())
        for partition in endpoints["partitions"]:
            services = partition["services"]
            partition["services"] = {name: services[name] for name in SERVICES if name in services}
        file.write_text(json.dumps(endpoints))


def _without_prose(node: dict[str, Any]) -> dict[str, Any]:
    return node | {"documentation": ""} if isinstance(node.get("documentation"), str) else node
