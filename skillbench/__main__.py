from skillbench.cli import main

main(prog_name="skillbench")
