from tests.reconciler.conftest import small_pages
from tests.reconciler.payments.conftest import business, shop

__all__ = ["business", "shop", "small_pages"]
