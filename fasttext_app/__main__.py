from fasttext_app.cli import main

main()
