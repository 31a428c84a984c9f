version: 1
placeholders:
  "[CUSTOMER_1]": [Acme Corporation, Acme Corp, Acme, アクメ]
  "[CUSTOMER_2]": [Example Freight, ExampleFreight, 示例货运]
  "[CUSTOMER_3]": [Sample & Sons, Sample and Sons]
