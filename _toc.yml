format: jb-book
root: book/reference/commands
parts:
  - caption: Foundations
    chapters:
      - file: notebooks/clustering
      - file: notebooks/partial-pooling
      - file: notebooks/centring
      - file: notebooks/noisy-means
      - file: notebooks/logistic
      - file: notebooks/simulation-studies
  - caption: Your own data and design
    chapters:
      - file: notebooks/my-contextual
      - file: notebooks/my-multilevel
      - file: notebooks/my-twostep
  - caption: Reference
    chapters:
      - file: book/reference/api
      - file: book/reference/files
      - file: book/reference/check
      - file: book/reference/simulation
      - file: book/reference/data-sources
      - file: book/reference/glossary
      - file: book/reference/bibliography
