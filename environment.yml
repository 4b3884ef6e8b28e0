# From the root of a clone: conda env create -f environment.yml && conda activate nestwise && nestwise build
name: nestwise
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.15
  - distributed>=2024.8
  - formulaic>=1.1,<1.3
  - hypothesis>=6.100
  - ipykernel>=6.29
  - jupyter-book>=1.0.4.post1,<2
  - loky>=3.4
  - matplotlib-base>=3.9,<3.13
  - numba>=0.62,<0.69
  - numpy>=2
  - openpyxl>=3.1  # for the tests
  - pandas>=2.3
  - papermill>=2.6
  - pyarrow>=16
  - pytest>=8.2
  - python-docx>=1.1
  - scipy>=1.13
  - seaborn>=0.13
  - statsmodels>=0.14.4
  - pip
  - pip:
      - odfpy>=1.4  # the tests write workbooks with this and the next
      - xlwt>=1.3
      - --editable .  # with pyreadstat and the other small packages that pyproject.toml lists
