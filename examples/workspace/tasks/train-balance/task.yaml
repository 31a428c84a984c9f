tags: {kind: training}
