routes:
  GET log/loggable-resources: {summary: List what can be logged, answer: {loggable_resources: [{type: text}]}}
