from manager.resources import admin
from manager.resources.store import RESOURCES
from manager.routes.catalog import add_catalog_routes
from manager.routes.declare import Routes

routes = Routes("resources")
reads = add_catalog_routes(routes, RESOURCES, admin.ResourceDocument, admin.save_resource, admin.describe_resource)
