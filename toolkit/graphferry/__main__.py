from graphferry.cli import main

main()
