from manager.auth.guard import admin_blueprint
from manager.resources import admin
from manager.resources.store import RESOURCES
from manager.web.catalog import add_catalog_routes

blueprint = admin_blueprint("resources")
add_catalog_routes(blueprint, RESOURCES, admin.ResourceDocument, admin.save_resource, admin.describe_resource)
