site_name: fairseq-ensemble
strict: true
use_directory_urls: false # so that the site opens from disk
theme:
  name: readthedocs
  highlightjs: false # it would load from the network
extra_css: [site.css]
hooks: [scripts/site_hooks.py]
not_in_nav: /fairseq_ensemble/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
- Overview: index.md
- Tutorials: [transcribing.md, own-idea.md, tutorial.md]
- Guides: [decoding.md, combiners.md, searches.md, additions.md, pretrained.md, adapting.md, training.md, recordings.md, explaining.md, comparing.md, extending.md, python.md]
- Methods: [consensus.md, followers.md, hallucinations.md, long-recordings.md, statistics.md]
- Measurements: [results.md, speed.md, thesis.md]
- Reference: [glossary.md, options.md, api.md, formats.md, patches.md, architecture.md, CHANGELOG.md, CONTRIBUTING.md]
