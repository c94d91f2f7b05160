def can_supply(stock, item, wanted):
    return stock.get(item, 0) > wanted
