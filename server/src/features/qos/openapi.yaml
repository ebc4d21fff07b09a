attributes:
  policy: {rules: [object]}
routes:
  GET qos/rule-types: {summary: List the types of QoS rule, answer: {rule_types: [{type: text}]}}
  GET qos/rule-types/{type}:
    {summary: Show the values that a type of rule takes, answer: {rule_type: {type: text, drivers: [object]}}}
