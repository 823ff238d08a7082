from sklearn.linear_model import LogisticRegression


def score(solution, data):
    LogisticRegression()
    return float(solution.value())
