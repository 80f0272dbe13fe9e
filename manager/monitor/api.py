from manager.routes.declare import Routes

routes = Routes("monitor")
