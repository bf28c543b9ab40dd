"""The machine that the bundles are built for."""

from aws_cdk import aws_lambda as lambda_

PYTHON = "3.13"
RUNTIME = lambda_.Runtime.PYTHON_3_13
ARCHITECTURE = lambda_.Architecture.ARM_64
PLATFORM = "aarch64-manylinux_2_34"  # Amazon Linux 2023 has glibc 2.34
CODE_FOLDER = "/var/task"
MAX_UNZIPPED_BYTES = 250 * 1024 * 1024
