format: jb-book
root: book/reference/commands
parts:
  - caption: Reference
    chapters:
      - file: book/reference/api
      - file: book/reference/files
      - file: book/reference/simulation
      - file: book/reference/data-sources
      - file: book/reference/bibliography
