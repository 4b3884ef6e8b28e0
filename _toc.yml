format: jb-book
root: notebooks/start
parts:
  - caption: Start here
    chapters:
      - file: book/which-method
      - file: notebooks/scorecard
      - file: notebooks/intervals
      - file: book/teaching
  - caption: Foundations
    chapters:
      - file: notebooks/clustering
      - file: notebooks/partial-pooling
      - file: notebooks/centring
      - file: notebooks/model-building
      - file: notebooks/interactions
      - file: notebooks/growth
      - file: notebooks/noisy-means
      - file: notebooks/crossed-groups
      - file: notebooks/logistic
      - file: notebooks/counts
      - file: notebooks/surveys
      - file: notebooks/simulation-studies
      - file: notebooks/rated-groups
      - file: notebooks/mediation
  - caption: The three studies
    chapters:
      - file: notebooks/contextual
        title: "Kerkhoff and Nussbeck (2023): manifest or latent means?"
        sections:
          - file: notebooks/contextual-readings
          - file: notebooks/contextual-explorer
          - file: notebooks/contextual-beyond
          - file: notebooks/contextual-sampled
          - file: notebooks/contextual-slopes
          - file: notebooks/contextual-stabilised
      - file: notebooks/sparse
        title: "Clarke (2008): when can small groups be ignored?"
        sections:
          - file: notebooks/sparse-readings
          - file: notebooks/sparse-explorer
          - file: notebooks/sparse-beyond
          - file: notebooks/sparse-outcomes
      - file: notebooks/twostep
        title: "Giesecke and Kohler (2024): two steps"
        sections:
          - file: notebooks/twostep-readings
          - file: notebooks/twostep-beyond
          - file: notebooks/twostep-repeated
  - caption: Your own data and design
    chapters:
      - file: notebooks/my-contextual
      - file: notebooks/my-multilevel
      - file: notebooks/my-twostep
      - file: notebooks/plan
  - caption: The models
    chapters:
      - file: book/reference/lmm
      - file: book/reference/glmm
      - file: book/reference/crossed
      - file: book/reference/contextual
      - file: book/reference/twostep
      - file: book/reference/surveys
      - file: book/reference/after-a-fit
        sections:
          - file: book/reference/errors
          - file: book/reference/check
      - file: book/reference/options
      - file: book/reference/statsmodels
  - caption: Reference
    chapters:
      - file: book/reference/commands
        sections:
          - file: book/reference/reports
      - file: book/reference/files
        sections:
          - file: book/reference/data-sources
      - file: book/reference/plan
      - file: book/reference/simulation
      - file: book/reference/api
      - file: book/reference/glossary
      - file: book/reference/bibliography
      - file: book/reference/architecture
        sections:
          - file: book/reference/likelihoods
          - file: book/reference/benchmarks
