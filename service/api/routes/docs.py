"""`GET /docs`: Swagger UI, served from local files so that it works without internet access."""

from fastapi import APIRouter, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

router = APIRouter()
static_files = StaticFiles(packages=[("fastapi_offline", "static")])
STATIC_PATH = "/docs-assets"


@router.get("/docs", include_in_schema=False)
async def read_docs() -> Response:
    # The URLs are relative, so that they also work under a proxy's path prefix.
    return get_swagger_ui_html(
        title="tpgsr",
        openapi_url="openapi.json",
        swagger_js_url=f".{STATIC_PATH}/swagger-ui-bundle.js",
        swagger_css_url=f".{STATIC_PATH}/swagger-ui.css",
        swagger_favicon_url=f".{STATIC_PATH}/favicon.png",
    )
