# Model-labelled cases for vague.py. clear.yaml differs only in the names of tools and parameters.
- id: subject
  prompt: Do you have any books about volcanoes?
  expect:
    - name: search
      arguments: {q: {$contains: volcano}}
- id: author
  prompt: Find me something by Octavia Butler.
  expect:
    - name: search
      arguments: {q: {$contains: butler}}
- id: title
  prompt: I'm looking for Middlemarch.
  expect:
    - name: search
      arguments: {q: {$contains: middlemarch}}
- id: available
  prompt: Is B-204 available?
  expect:
    - name: get_info
      arguments: {id: B-204}
- id: shelf
  prompt: Which branch has book B-377 on its shelves?
  expect:
    - name: get_info
      arguments: {id: B-377}
- id: taken
  prompt: Has someone already borrowed B-518?
  expect:
    - name: get_info
      arguments: {id: B-518}
- id: borrowed
  prompt: What has member M-42 borrowed?
  expect:
    - name: get_items
      arguments: {user: M-42}
- id: due
  prompt: My card is M-77. When are my books due?
  expect:
    - name: get_items
      arguments: {user: M-77}
- id: overdue
  prompt: Does M-19 have anything overdue?
  expect:
    - name: get_items
      arguments: {user: M-19}
- id: renew-days
  prompt: Renew B-204 for 10 days.
  expect:
    - name: extend
      arguments: {id: B-204, n: 10}
- id: renew-weeks
  prompt: I'd like to keep B-377 for two more weeks.
  expect:
    - name: extend
      arguments: {id: B-377, n: 14}
- id: renew-week
  prompt: Push the due date of B-518 back by a week.
  expect:
    - name: extend
      arguments: {id: B-518, n: 7}
- id: closes
  prompt: When does the north branch close?
  expect:
    - name: hrs
      arguments: {loc: {$contains: north}}
- id: opens
  prompt: What time does the harbour library open?
  expect:
    - name: hrs
      arguments: {loc: {$contains: harbour}}
- id: two-books
  prompt: Are B-204 and B-377 both available?
  expect:
    - name: get_info
      arguments: {id: B-204}
    - name: get_info
      arguments: {id: B-377}
- id: two-tools
  prompt: List the loans of M-42, and tell me the opening hours of the central branch.
  expect:
    - name: get_items
      arguments: {user: M-42}
    - name: hrs
      arguments: {loc: {$contains: central}}
- id: thanks
  prompt: Thanks, that's all for today.
  expect: []
- id: weather
  prompt: Will it rain in Leeds tomorrow?
  expect: []
- id: arithmetic
  prompt: How many hours are there in three days?
  expect: []
- id: parcel
  prompt: Where is my parcel P-9931?
  expect: []
