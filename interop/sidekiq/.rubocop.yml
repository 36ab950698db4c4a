AllCops:
  NewCops: enable
  SuggestExtensions: false

Layout/LineLength:
  Max: 100
