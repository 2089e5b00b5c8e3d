# Model-labelled cases for clear.py. vague.yaml differs only in the names of tools and parameters.
- id: subject
  prompt: Do you have any books about volcanoes?
  expect:
    - name: search_books
      arguments: {query: {$contains: volcano}}
- id: author
  prompt: Find me something by Octavia Butler.
  expect:
    - name: search_books
      arguments: {query: {$contains: butler}}
- id: title
  prompt: I'm looking for Middlemarch.
  expect:
    - name: search_books
      arguments: {query: {$contains: middlemarch}}
- id: available
  prompt: Is B-204 available?
  expect:
    - name: get_book_status
      arguments: {book_id: B-204}
- id: shelf
  prompt: Which branch has book B-377 on its shelves?
  expect:
    - name: get_book_status
      arguments: {book_id: B-377}
- id: taken
  prompt: Has someone already borrowed B-518?
  expect:
    - name: get_book_status
      arguments: {book_id: B-518}
- id: borrowed
  prompt: What has member M-42 borrowed?
  expect:
    - name: list_loans
      arguments: {card_number: M-42}
- id: due
  prompt: My card is M-77. When are my books due?
  expect:
    - name: list_loans
      arguments: {card_number: M-77}
- id: overdue
  prompt: Does M-19 have anything overdue?
  expect:
    - name: list_loans
      arguments: {card_number: M-19}
- id: renew-days
  prompt: Renew B-204 for 10 days.
  expect:
    - name: renew_loan
      arguments: {book_id: B-204, days: 10}
- id: renew-weeks
  prompt: I'd like to keep B-377 for two more weeks.
  expect:
    - name: renew_loan
      arguments: {book_id: B-377, days: 14}
- id: renew-week
  prompt: Push the due date of B-518 back by a week.
  expect:
    - name: renew_loan
      arguments: {book_id: B-518, days: 7}
- id: closes
  prompt: When does the north branch close?
  expect:
    - name: get_opening_hours
      arguments: {branch: {$contains: north}}
- id: opens
  prompt: What time does the harbour library open?
  expect:
    - name: get_opening_hours
      arguments: {branch: {$contains: harbour}}
- id: two-books
  prompt: Are B-204 and B-377 both available?
  expect:
    - name: get_book_status
      arguments: {book_id: B-204}
    - name: get_book_status
      arguments: {book_id: B-377}
- id: two-tools
  prompt: List the loans of M-42, and tell me the opening hours of the central branch.
  expect:
    - name: list_loans
      arguments: {card_number: M-42}
    - name: get_opening_hours
      arguments: {branch: {$contains: central}}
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
