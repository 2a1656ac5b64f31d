from mpiwse.cli import main

main()
