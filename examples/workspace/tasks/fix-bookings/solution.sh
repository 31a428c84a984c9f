sed -i 's/ <= / < /g; s/position = end/position = max(position, end)/' rooms/spans.py
python3 -m unittest discover tests
