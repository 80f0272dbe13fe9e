from manager.cli import main

main(prog_name="cicd-manager")
