"""One module a format. Each answers: which rows start in this interval of this file?"""
