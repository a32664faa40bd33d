"""What each result looks like as a figure. `histlike.plot` loads every module here."""
