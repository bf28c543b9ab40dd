"""The machine that the bundles are built for."""

from aws_cdk import aws_lambda as lambda_

PYTHON = "3.13"
RUNTIME = lambda_.Runtime.PYTHON_3_13
ARCHITECTURE = lambda_.Architecture.ARM_64
# Amazon Linux 2023 has glibc 2.34, and pip does not infer the older tags from the newest.
PLATFORMS = ("manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 35)))
CODE_FOLDER = "/var/task"
MAX_UNZIPPED_BYTES = 250 * 1024 * 1024
MARKERS = {  # of PEP 508
    "implementation_name": "cpython",
    "implementation_version": f"{PYTHON}.0",
    "os_name": "posix",
    "platform_machine": "aarch64",
    "platform_python_implementation": "CPython",
    "platform_system": "Linux",
    "python_full_version": f"{PYTHON}.0",
    "python_version": PYTHON,
    "sys_platform": "linux",
}
