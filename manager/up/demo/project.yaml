# `up --demo` fills in the repository, the path, the port and the health check.
name: demo
git:
  branch: main
steps:
  - name: test
    run: '"$PYTHON" -B -m unittest discover --start-directory hello --verbose'
  - name: package
    run: |
      mkdir -p dist
      echo "build $CICD_BUILD_NUMBER of commit $CICD_COMMIT" > dist/version.txt
      "$PYTHON" -m zipapp hello --main service:main --output dist/hello.pyz
      ls -l dist
artifacts:
  - {name: app, path: dist}
  - {name: scripts, path: bin, to: bin}
environments:
  - name: production
    targets: [local]
    shared: [run/]
    stop: sh bin/stop
    start: sh bin/start
    keep: 3
