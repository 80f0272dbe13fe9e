from manager.auth.guard import admin_blueprint
from manager.targets import admin
from manager.targets.store import TARGETS
from manager.web.catalog import add_catalog_routes

blueprint = admin_blueprint("targets")
add_catalog_routes(blueprint, TARGETS, admin.TargetDocument, admin.save_target, admin.describe_target)
