"""One module for each subject, with its figures and claims. Every module here is loaded."""
