"""The SQL stores whose crash points are tried."""

from tests.proof.alchemy import ALCHEMY_BUSINESSES
from tests.proof.django import DjangoBusiness
from tests.proof.postgres import PostgresBusiness

SQL_BUSINESSES = [
    PostgresBusiness,
    *ALCHEMY_BUSINESSES,
    DjangoBusiness,
]
