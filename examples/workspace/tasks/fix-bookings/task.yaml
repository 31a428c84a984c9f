tags: {kind: repair}
