"""What every report is made of: tables, charts, a page, a gallery, and the folder of them all."""
