def value():
    number = 1
    return number
