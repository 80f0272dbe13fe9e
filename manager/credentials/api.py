from manager.auth.guard import admin_blueprint
from manager.credentials import admin
from manager.credentials.store import CREDENTIALS
from manager.web.catalog import add_catalog_routes

blueprint = admin_blueprint("credentials")
add_catalog_routes(blueprint, CREDENTIALS, admin.CredentialDocument, admin.save_credential, admin.describe_credential)
