"""Reading the data sets, and cutting more from public corpora. Each module gives its credits."""
