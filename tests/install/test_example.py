"""examples/saas, run as its README says."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.postgres import shared_server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "saas"


def python(*arguments, **variables):
    command, environment = [sys.executable, "-B", *arguments], os.environ | variables
    done = subprocess.run(command, cwd=EXAMPLE, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_its_own_tests_pass_on_real_postgres_and_node():
    output = python("-m", "pytest", "-pno:cacheprovider", TEST_DATABASE_URL=shared_server())
    assert " passed" in output
    assert "skipped" not in output


def test_it_synthesizes_with_a_consumer_that_can_reach_the_database(tmp_path):
    context = json.dumps({"quota_url": "https://quota.example.com/grants"})
    python("app.py", CDK_OUTDIR=str(tmp_path), CDK_CONTEXT_JSON=context)
    resources = json.loads((tmp_path / "Saas.template.json").read_text())["Resources"].values()

    def properties(kind):
        return [each["Properties"] for each in resources if each["Type"] == kind]

    [consumer] = [each for each in properties("AWS::Lambda::Function") if "VpcConfig" in each]
    [ingress] = properties("AWS::EC2::SecurityGroupIngress")
    [database] = properties("AWS::RDS::DBInstance")
    assert ingress["SourceSecurityGroupId"] in consumer["VpcConfig"]["SecurityGroupIds"]
    assert ingress["GroupId"] in database["VPCSecurityGroups"]
    [handlers] = tmp_path.glob("asset.*/handlers.py")
    assert list(handlers.parent.glob("psycopg_binary/*aarch64*.so"))
