from django.urls import path

from shop import views

urlpatterns = [
    path("render", views.render),
    path("reports", views.reports),
    path("success", views.success),
]
