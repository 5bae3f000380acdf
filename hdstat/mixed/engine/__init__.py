"""The numerics of mixed models, on arrays only.

Matrices over the data's rows are stored transposed, with one variable in each row of the array:
X has the shape (p, n). They are long and thin, and this keeps every loop on the long axis.
"""
