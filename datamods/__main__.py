from datamods.commands.main import main

main()
