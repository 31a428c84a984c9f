def act(observation):
    return 0
