"""The SQL stores whose crash points are tried."""

from tests.proof.alchemy import ALCHEMY_BUSINESSES
from tests.proof.django import DjangoBusiness
from tests.proof.postgres import PostgresBusiness

ORM_BUSINESSES = [*ALCHEMY_BUSINESSES, DjangoBusiness]
SQL_BUSINESSES = [PostgresBusiness, *ORM_BUSINESSES]
