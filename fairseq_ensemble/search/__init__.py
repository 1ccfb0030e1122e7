"""The stages of decoding, each a plain function of the ones before: encode, draft, search, score and select."""
