_target_: nstorm.data.returns.datasets.Table
name: returns
path: ???
units: auto # percent, fraction
columns: null # the asset columns, as in [A,B]; null selects them by their values
prices: null # true converts prices to returns; false declares that the columns are returns
sheet: null # the worksheet, if several hold numbers
