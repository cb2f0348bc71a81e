grep -qi hello greeting.txt
