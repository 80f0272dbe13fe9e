const fs = require("fs");

fs.mkdirSync("dist", { recursive: true });
fs.writeFileSync("dist/index.html", "<h1>shop</h1>");
fs.writeFileSync("dist/app.js.map", "{}");
