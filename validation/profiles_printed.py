"""Figures from Tables 4.1 to 4.3 of Zhang's dissertation (2015), each over 50 data sets."""

import io

import pandas as pd

# A method named after a correlation is GFoBa under that correlation.
_TEXT = """truth,shifts,method,criterion,mean,mse,tp,fp
independent,0,independent,aic,100.02,0.12,0.00,0.00
independent,0,ar1,aic,100.02,0.14,0.00,0.00
independent,0,gaussian,aic,100.29,15.67,0.00,2.92
independent,0,SPAR,aic,100.10,1.39,0.00,0.00
independent,0,independent,bic,100.02,0.12,0.00,0.00
independent,0,ar1,bic,100.02,0.14,0.00,0.00
independent,0,gaussian,bic,100.03,3.75,0.00,0.96
independent,0,SPAR,bic,100.10,1.39,0.00,0.00
independent,0,MW,,98.55,72.68,,
independent,2,independent,aic,98.15,40.07,1.78,0.94
independent,2,ar1,aic,99.10,12.15,1.74,1.04
independent,2,gaussian,aic,97.21,84.48,1.72,4.26
independent,2,SPAR,aic,94.54,97.75,1.08,0.52
independent,2,independent,bic,96.60,33.45,1.34,0.28
independent,2,ar1,bic,95.82,44.96,1.28,0.36
independent,2,gaussian,bic,96.04,57.27,1.48,1.54
independent,2,SPAR,bic,91.61,33.45,0.72,0.52
independent,2,MW,,73.07,850.59,,
independent,5,independent,aic,89.75,284.81,4.30,2.52
independent,5,ar1,aic,91.06,287.32,4.34,2.78
independent,5,gaussian,aic,92.50,619.96,4.48,5.44
independent,5,SPAR,aic,83.60,1103.11,4.00,5.61
independent,5,independent,bic,79.68,551.70,2.24,0.62
independent,5,ar1,bic,77.36,689.96,1.94,0.50
independent,5,gaussian,bic,80.44,701.54,3.06,2.28
independent,5,SPAR,bic,67.94,1141.49,0.64,0.39
independent,5,MW,,50.57,2490.34,,
ar1,0,independent,aic,100.05,0.21,0.00,0.04
ar1,0,ar1,aic,99.98,0.31,0.00,0.00
ar1,0,gaussian,aic,99.96,10.48,0.00,2.34
ar1,0,SPAR,aic,99.99,2.77,0.0,0.04
ar1,0,independent,bic,100.04,0.21,0.00,0.00
ar1,0,ar1,bic,99.98,0.31,0.00,0.00
ar1,0,gaussian,bic,100.04,0.7,0.00,0.00
ar1,0,SPAR,bic,99.98,2.57,0.00,0.00
ar1,0,MW,,100.79,6.67,,
ar1,2,independent,aic,97.69,34.49,1.72,0.98
ar1,2,ar1,aic,97.86,25.12,1.72,0.94
ar1,2,gaussian,aic,98.39,73.55,1.84,2.96
ar1,2,SPAR,aic,95.27,106.31,1.33,0.70
ar1,2,independent,bic,95.77,48.68,1.38,0.20
ar1,2,ar1,bic,90.77,152.59,0.88,0.28
ar1,2,gaussian,bic,94.53,97.38,1.22,0.34
ar1,2,SPAR,bic,91.92,125.98,0.83,0.20
ar1,2,MW,,76.88,676.32,,
ar1,5,independent,aic,93.85,165.07,4.22,1.92
ar1,5,ar1,aic,88.30,436.27,4.00,2.28
ar1,5,gaussian,aic,91.04,871.54,4.40,4.72
ar1,5,SPAR,aic,85.88,2935.38,4.24,5.60
ar1,5,independent,bic,80.95,517.32,2.44,0.48
ar1,5,ar1,bic,69.04,1114.60,1.32,0.46
ar1,5,gaussian,bic,72.92,960.43,1.72,0.72
ar1,5,SPAR,bic,73.88,821.46,0.82,0.26
ar1,5,MW,,50.94,2465.56,,
gaussian,0,independent,aic,100.04,0.30,0.00,0.14
gaussian,0,ar1,aic,99.98,0.74,0.00,0.06
gaussian,0,gaussian,aic,100.05,0.44,0.00,0.14
gaussian,0,SPAR,aic,100.34,6.21,0.00,0.28
gaussian,0,independent,bic,100.05,0.55,0.00,0.00
gaussian,0,ar1,bic,99.99,0.24,0.00,0.00
gaussian,0,gaussian,bic,99.91,0.41,0.00,0.00
gaussian,0,SPAR,bic,100.02,3.44,0.00,0.00
gaussian,0,MW,,102.16,19.84,,
gaussian,2,independent,aic,99.25,13.40,1.84,1.20
gaussian,2,ar1,aic,98.57,22.49,1.76,1.02
gaussian,2,gaussian,aic,99.74,9.31,1.88,0.98
gaussian,2,SPAR,aic,93.71,189.05,1.10,1.55
gaussian,2,independent,bic,96.59,63.97,1.44,0.32
gaussian,2,ar1,bic,96.29,45.61,1.28,0.26
gaussian,2,gaussian,bic,99.90,9.04,1.88,0.82
gaussian,2,SPAR,bic,88.55,211.41,0.65,0.55
gaussian,2,MW,,73.55,855.14,,
gaussian,5,independent,aic,89.40,365.58,4.28,2.78
gaussian,5,ar1,aic,88.40,401.90,4.24,3.12
gaussian,5,gaussian,aic,92.19,470.30,4.32,3.52
gaussian,5,SPAR,aic,89.33,1466.46,4.13,5.58
gaussian,5,independent,bic,81.03,534.57,2.70,0.64
gaussian,5,ar1,bic,73.72,877.90,1.90,0.76
gaussian,5,gaussian,bic,92.75,414.12,4.28,3.12
gaussian,5,SPAR,bic,70.00,1115.22,0.75,0.38
gaussian,5,MW,,51.78,2362.85,,
"""
PRINTED = pd.read_csv(io.StringIO(_TEXT)).fillna({"criterion": ""})
