"""``python -m bayes_esr.cli`` is ``bayes-esr``."""

from bayes_esr.cli import main

if __name__ == "__main__":
    main()
