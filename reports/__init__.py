"""What happened: result tables and the files made from them."""
